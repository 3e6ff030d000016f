package pendingtest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"

	"github.com/pendauth/pendauth/pending"
	"github.com/pendauth/pendauth/pending/pendingtest"
)

func Example() {
	ctx := context.Background()
	api := http.NewServeMux()
	ok := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	api.Handle("/mcp/read", ok)
	api.Handle("/mcp/write", pendingtest.RequireScope("write", ok))
	server := pendingtest.NewServer(pendingtest.Options{Handler: api, Scopes: []string{"read"}})
	defer server.Close()

	flow, err := pending.New(server.Config("tracker"))
	if err != nil {
		log.Panic(err)
	}
	call := func(path string) {
		resp, err := flow.Connection("alice", "tracker").Client().Get(server.URL + path)
		if needed, ok := errors.AsType[*pending.AuthorizationPendingError](err); ok {
			fmt.Println(needed.Reason, needed.Scopes)
			return
		}
		if err != nil {
			log.Panic(err)
		}
		defer resp.Body.Close()
		fmt.Println(resp.Status)
	}

	call("/read")
	if err := server.Connect(ctx, flow, "alice", "tracker"); err != nil {
		log.Panic(err)
	}
	call("/read")
	call("/write")
	server.Expire("alice")
	call("/read")
	server.Revoke("alice")
	call("/read")
	// Output:
	// not_connected [read]
	// 200 OK
	// insufficient_scope [write]
	// 200 OK
	// grant_rejected [read]
}
