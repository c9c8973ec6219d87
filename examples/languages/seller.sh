#!/bin/sh
# Arguments: the server's socket, and the shop's URL.
# Its work is far shorter than the TTL, so it does not renew. If it is paused, the fence refuses it.
socket=$1 shop=$2
ask() { curl --silent --fail --noproxy '*' "$@"; }
anylock() { ask --unix-socket "$socket" "localhost/v1/$1" --data "$2"; }

while :; do
	if ! lease=$(anylock lock '{"name": "stock", "ttl_ms": 2000}'); then
		sleep 0.1
		continue
	fi
	read -r token handle <<-END
		$(printf %s "$lease" | jq --raw-output '.token + " " + .handle')
	END
	if left=$(ask "$shop?token=$token") && [ "$left" -gt 0 ]; then
		ask --request POST "$shop?token=$token&left=$((left - 1))&seller=shell"
	fi
	anylock unlock "{\"handle\": \"$handle\"}"
done
