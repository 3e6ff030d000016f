// Package stores tests the storage adapters on real servers.
package stores
