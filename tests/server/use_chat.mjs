// Sends one message the way `useChat` does, and prints the assistant's message.
import { DefaultChatTransport, readUIMessageStream } from "ai";

const [api, token] = process.argv.slice(2);
const transport = new DefaultChatTransport({ api, headers: { Authorization: `Bearer ${token}` } });
const messages = [{ id: "1", role: "user", parts: [{ type: "text", text: "What is in a.txt?" }] }];
const stream = await transport.sendMessages({ trigger: "submit-message", chatId: "chat", messages });

let last;
for await (const message of readUIMessageStream({ stream, terminateOnError: true })) last = message;
console.log(JSON.stringify(last));
