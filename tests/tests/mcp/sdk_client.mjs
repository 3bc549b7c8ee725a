// Drives `subjail mcp` with the official SDK, whose folder is the first argument.
import assert from "node:assert/strict";
import { createRequire } from "node:module";

const require = createRequire(`${process.argv[2]}/`);
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

const client = new Client({ name: "sdk", version: "1" });
client.onerror = (error) => assert.fail(error);
await client.connect(new StdioClientTransport({ command: "subjail", args: ["mcp", "-w"] }));

async function call(name, args, options) {
  const result = await client.callTool({ name, arguments: args }, undefined, options);
  assert.equal(result.isError, false, JSON.stringify(result));
  return result.structuredContent;
}

const { tools } = await client.listTools();
assert.ok(tools.some((tool) => tool.name === "spawn_agent"));

const abort = new AbortController();
const options = { signal: abort.signal, onprogress: () => abort.abort("saw progress") };
await assert.rejects(call("run_command", { command: ["sleep", "600"] }, options), /saw progress/);

const task = "RUN: echo child > a.txt\nSAY: wrote";
const { id } = await call("spawn_agent", { task, sandbox: "workspace-write" });
const { finished } = await call("wait_agent", {});
await call("apply_changes", { ids: [id] });
console.log(finished[0].final_message);
await client.close();
