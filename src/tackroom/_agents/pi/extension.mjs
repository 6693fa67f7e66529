// Loaded into Pi, which by itself asks for no approval and takes no MCP server or endpoint for a single run.
// If this file fails to load, Pi exits, so it never runs without the gate.
// As `.js` it would go through Babel first, which adds a third to the time that Pi takes to start.
import { lstatSync, readFileSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join, sep } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const NAME = "tackroom";

export default function (pi) {
  const setup = JSON.parse(readFileSync(process.env.TACKROOM_PI_SETUP, "utf8"));
  if (setup.provider) addEndpoint(pi, setup.provider);
  addServers(pi, setup);
  gate(pi);

  // On macOS and Windows, Pi may spell the workspace's path in another case than the caller did.
  const withheld = setup.withheld.map((path) => path.toLowerCase());
  pi.on("before_agent_start", ({ systemPromptOptions: prompt }) => {
    prompt.contextFiles = prompt.contextFiles.filter(({ path }) => !withheld.includes(path.toLowerCase()));
    // `--append-system-prompt` would take the place of the user's own APPEND_SYSTEM.md.
    prompt.appendSystemPrompt = [prompt.appendSystemPrompt, setup.instructions].filter(Boolean).join("\n\n");
  });
}

function addEndpoint(pi, provider) {
  pi.registerProvider(NAME, provider);
  pi.registerCommand(`${NAME}-add-model`, {
    description: "Make one more of the endpoint's models known",
    handler: async (id) => {
      provider.models = [...provider.models, { ...provider.models[0], id, name: id }];
      pi.registerProvider(NAME, provider);
    },
  });
}

function addServers(pi, { servers, toolServer }) {
  for (const [name, server] of Object.entries(servers)) pi.registerMcpServer(name, server);

  // Pi waits 10 s for them, and then goes on without. Where one is slow or has failed, the driver takes over.
  async function connected({ ui }) {
    let missing = Object.keys(servers);
    for (let tries = 0; missing.length && tries < 100; tries++) {
      if (tries) await sleep(20);
      const known = pi.getAllTools().map((tool) => tool.namespace?.name);
      missing = missing.filter((name) => !known.includes(`mcp__${name.replaceAll("-", "_")}`));
    }
    return !missing.length || ui.confirm(`${NAME}-servers`, missing.join(" "));
  }
  let connecting;
  pi.on("input", async ({ text }, context) => {
    // The driver's command gets here only if Pi's MCP is switched off, and is not for the model.
    if (text === "/mcp") return { action: "handled" };
    if (await (connecting ??= connected(context))) return;
    connecting = undefined;
    return { action: "handled" };
  });

  // Pi cuts the middle out of a result over 20 KB. Those of the caller's tools have a limit already.
  pi.on("tool_result", ({ details, content }) => {
    if (!details?.fullOutputPath || details.server !== toolServer) return;
    return { content: [{ type: "text", text: readFileSync(details.fullOutputPath, "utf8") }, ...content.slice(1)] };
  });
}

function gate(pi) {
  let skills = [];
  pi.on("before_agent_start", ({ systemPromptOptions }) => {
    skills = systemPromptOptions.skills.filter(({ sourceInfo }) => sourceInfo.scope === "user");
  });

  // A text dialog, not a yes/no one, so that a refusal can carry its reason.
  pi.on("tool_call", async ({ toolCallId, toolName, input }, context) => {
    if (["read", "grep"].includes(toolName) && isSavedOutput(input.path ?? "")) return;
    if (toolName === "read" && skills.some((skill) => isPageOf(skill, input.path ?? ""))) return;
    const call = JSON.stringify({ toolCallId, toolName, args: input });
    const answer = await context.ui.input(NAME, call, { signal: context.signal });
    const { allowed, reason } = JSON.parse(answer ?? "{}");
    if (allowed !== true) return { block: true, reason: reason || "The call was not approved." };
  });
}

// The user's packages and settings bring skills from folders that the session does not know of.
function isPageOf({ filePath, baseDir }, path) {
  if (path === filePath) return true;
  const inside = basename(filePath) === "SKILL.md" && path.startsWith(baseDir + sep) && path === join(path);
  if (!inside || !path.endsWith(".md") || !lstatSync(path, { throwIfNoEntry: false })?.isFile()) return false;
  return realpathSync(path).startsWith(realpathSync(baseDir) + sep);
}

// Where Pi has put the whole of a result that it cut short, for the model to read.
function isSavedOutput(path) {
  const name = basename(path);
  if (path !== join(tmpdir(), name) || !/^pi-[a-z]+-[0-9a-f]{16}\.\w+$/.test(name)) return false;
  return lstatSync(path, { throwIfNoEntry: false })?.isFile();
}
