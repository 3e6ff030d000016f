// Package servers starts real servers on free loopback ports, for tests and
// benchmarks. Each keeps its data in a temporary directory until Close.
//
//	redis, err := servers.StartRedis("--appendonly", "yes")
//	servers.Require(t, redis, err)
//
// On Linux a server also dies with the program that started it.
package servers

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"testing"
)

// Require closes server when the test ends, or ends the test if err is not nil.
// A missing program skips the test, except under CI=true, where it fails.
func Require(t testing.TB, server io.Closer, err error) {
	t.Helper()
	if errors.Is(err, exec.ErrNotFound) && os.Getenv("CI") != "true" {
		t.Skipf("install the program to run this test: %v", err)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Errorf("close server: %v", err)
		}
	})
}

// closeOnError is deferred by constructors, so that a failed start leaves nothing behind.
func closeOnError(server io.Closer, err *error) {
	if *err != nil {
		*err = errors.Join(*err, server.Close())
	}
}
