package kit

import (
	"context"

	"github.com/anylock/anylock/backend"
)

// StatelessAdopter makes a [backend.Adopter] of the [backend.Replacer] that embeds it. It is
// for a backend whose Renew and Release need nothing but their arguments.
type StatelessAdopter struct{}

// Adopt has nothing to ready.
func (StatelessAdopter) Adopt(context.Context, backend.Ticket) error { return nil }

// Disown has nothing to drop.
func (StatelessAdopter) Disown(backend.Ticket) {}
