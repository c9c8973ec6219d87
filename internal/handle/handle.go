// Package handle names a store that is known only by a user's driver client,
// where that does not tell where it leads.
package handle

import (
	"fmt"
	"sync"
	"weak"
)

var (
	mu      sync.Mutex
	numbers = map[any]int{} // by weak pointer
)

// Name is the same for one client and differs for two. Clients are numbered in
// the order of their first use, so that a label of metrics outlasts a restart.
func Name[Client any](client *Client) string {
	mu.Lock()
	defer mu.Unlock()
	key := weak.Make(client)
	if numbers[key] == 0 {
		numbers[key] = len(numbers) + 1
	}
	return fmt.Sprintf("#%d", numbers[key])
}
