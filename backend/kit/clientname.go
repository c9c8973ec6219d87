package kit

import (
	"fmt"
	"sync"
	"weak"
)

var (
	clientsMu     sync.Mutex
	clientNumbers = map[any]int{} // by weak pointer
)

// ClientName names, for Info.Store, a store that is known only by a user's driver
// client. It is the same for one client and differs for two. Clients are numbered in
// the order of their first use, so that a label of metrics outlasts a restart.
func ClientName[Client any](client *Client) string {
	clientsMu.Lock()
	defer clientsMu.Unlock()
	key := weak.Make(client)
	if clientNumbers[key] == 0 {
		clientNumbers[key] = len(clientNumbers) + 1
	}
	return fmt.Sprintf("#%d", clientNumbers[key])
}
