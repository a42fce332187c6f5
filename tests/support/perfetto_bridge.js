// Usage: node perfetto_bridge.js ENGINE_BUNDLE_JS
// Hosts the Perfetto UI's engine worker, with stdin and stdout in place of its message port.
// The bytes are opaque here: perfetto_import.py speaks the protocol.
"use strict";
const { Console } = require("node:console");
const { webcrypto } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { dirname, join } = require("node:path");
const { createContext, runInContext } = require("node:vm");

const bundle = process.argv[2];

// By default node would quote the failing source line, which is the whole minified bundle.
process.on("uncaughtException", (error) => {
  console.error(String(error));
  process.exit(1);
});

// The worker asks for a 32-bit or a 64-bit module, depending on what this node can run.
class FileRequest {
  open(_method, name) {
    this.file = join(dirname(bundle), name);
  }
  send() {
    this.response = readFileSync(this.file);
  }
}

// A context of its own, because the bundle refuses to start where it can see node's globals.
const scope = createContext({
  WorkerGlobalScope: class {},
  XMLHttpRequest: FileRequest,
  console: new Console(process.stderr), // stdout carries only replies
  crypto: webcrypto,
  location: {},
  TextDecoder,
  Uint8Array, // requests are checked with instanceof
  performance,
  setTimeout,
});
runInContext("var self = globalThis", scope);
runInContext(readFileSync(bundle, "utf8"), scope, { filename: bundle, displayErrors: false });

// The module compiles synchronously and finishes starting in a microtask, so it is ready before
// the first I/O event. It also reassembles split messages, so any chunking will do.
const port = { postMessage: (bytes) => process.stdout.write(bytes) };
scope.onmessage({ data: port });
process.stdin.on("data", (data) => port.onmessage({ data }));
