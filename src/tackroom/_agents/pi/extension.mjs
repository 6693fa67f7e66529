// Loaded into Pi, which by itself asks for no approval and takes no MCP server or endpoint for a single run.
// If this file fails to load, Pi exits, so it never runs without the gate.
// As `.js` it would go through Babel first, which adds a third to the time that Pi takes to start.
import { readFileSync } from "node:fs";

const NAME = "tackroom";

export default function (pi) {
  const { servers, provider } = JSON.parse(readFileSync(process.env.TACKROOM_PI_SETUP, "utf8"));

  for (const [name, server] of Object.entries(servers)) pi.registerMcpServer(name, server);

  if (provider) {
    pi.registerProvider(NAME, provider);
    pi.registerCommand(`${NAME}-add-model`, {
      description: "Make one more of the endpoint's models known",
      handler: async (id) => {
        provider.models = [...provider.models, { ...provider.models[0], id, name: id }];
        pi.registerProvider(NAME, provider);
      },
    });
  }

  // A text dialog, not a yes/no one, so that a refusal can carry its reason.
  pi.on("tool_call", async ({ toolCallId, toolName, input }, context) => {
    const call = JSON.stringify({ toolCallId, toolName, args: input });
    const answer = await context.ui.input(NAME, call, { signal: context.signal });
    const { allowed, reason } = JSON.parse(answer ?? "{}");
    if (allowed !== true) return { block: true, reason: reason || "The call was not approved." };
  });
}
