// Minimal imports only what a production application needs.
package main

import (
	"log"
	"net/http"

	goredis "github.com/redis/go-redis/v9"

	"github.com/pendauth/pendauth/middleware"
	"github.com/pendauth/pendauth/pending"
	"github.com/pendauth/pendauth/store/redis"
)

func main() {
	flow, err := pending.New(pending.Config{Store: redis.New(goredis.NewClient(&goredis.Options{}))})
	if err != nil {
		log.Fatal(err)
	}
	auth, err := middleware.New(flow, middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("/oauth/", auth.Routes())
}
