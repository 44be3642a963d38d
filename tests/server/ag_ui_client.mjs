// Holds a conversation through npm's @ag-ui/client, and prints what the client has after each run.
import { createRequire } from "node:module";

const [folder, url, ticket, threadId] = process.argv.slice(2);
const { HttpAgent } = createRequire(`${folder}/`)("@ag-ui/client");
const agent = new HttpAgent({ url, threadId, headers: { Authorization: `Bearer ${ticket}` } });
const seen = [];

async function run({ say, answer }) {
  if (say) agent.addMessage({ id: `m${seen.length}`, role: "user", content: say });
  const resume = answer && agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...answer }));
  let streamed = "";
  await agent.runAgent({ resume }, { onTextMessageContentEvent: ({ event }) => void (streamed += event.delta) });
  const messages = agent.messages.map(({ role, content }) => [role, content]);
  seen.push({ streamed, messages, interrupts: agent.pendingInterrupts });
}

await run({ say: "say Hello." });
await run({ say: "redirect the office" });
await run({ answer: { status: "resolved", payload: { approved: true } } });
await run({ say: "redirect the moon" });
await run({ answer: { status: "cancelled" }, say: "say Goodbye." });
console.log(JSON.stringify(seen));
