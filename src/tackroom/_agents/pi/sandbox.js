// Loaded into Pi under `sandbox=`. Pi takes its shell only from the user's own settings, so `bash` is defined anew.
// Only a `.js` can import from Pi itself.
import { readFileSync } from "node:fs";
import { createBashToolDefinition } from "@earendil-works/pi-coding-agent";

// An extension may put its own in the place of these. They are still judged by their paths.
const FILE_TOOLS = ["read", "write", "edit", "grep", "find", "ls"];

export default function (pi) {
  const { shell } = JSON.parse(readFileSync(process.env.TACKROOM_PI_SETUP, "utf8"));
  let bash;

  // Any earlier, and Pi would not start beside an extension of the user's that has a `bash` too.
  pi.on("session_start", (_, { cwd }) => {
    const active = pi.getActiveTools();
    bash = createBashToolDefinition(cwd, { shellPath: shell, commandPrefix: pi.getSettings().shellCommandPrefix });
    bash.parameters = { ...bash.parameters }; // To know it by.
    pi.registerTool(bash);
    pi.setActiveTools(active);
  });

  function isConfined({ name, parameters, sourceInfo }) {
    if (name === "bash") return parameters === bash?.parameters;
    return FILE_TOOLS.includes(name) || (name !== "powershell" && sourceInfo.path.startsWith("builtin:"));
  }

  pi.on("tool_call", ({ toolName }) => {
    if (pi.getAllTools().some((tool) => tool.name === toolName && isConfined(tool))) return;
    return { block: true, reason: `${toolName} would run outside the sandbox, so it is switched off.` };
  });
}
