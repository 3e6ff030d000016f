// Package conformance runs the authorization scenarios of the official MCP
// conformance suite against ./client. It needs Node.js 26, and "npm ci"
// in the directory above.
package conformance
