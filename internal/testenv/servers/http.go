package servers

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
)

// expectHTTP gets the address, or posts a body to it, and fails unless the reply contains want.
func (n *Node) expectHTTP(ctx context.Context, want, address string, body []byte) error {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	reply, err := n.askHTTP(ctx, method, address, nil, body)
	if err == nil && !bytes.Contains(reply, []byte(want)) {
		return fmt.Errorf("no %q in the reply to %s: %.200s", want, address, reply)
	}
	return err
}

// askHTTP returns the reply, and an error if that is no success.
func (n *Node) askHTTP(ctx context.Context, method, address string, header http.Header, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if header != nil {
		request.Header = header
	}
	transport := &http.Transport{TLSClientConfig: n.d.TLSConfig(), DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		return reply, fmt.Errorf("%s %s: %s: %.300s", method, address, response.Status, reply)
	}
	return reply, err
}
