// Follows the manual's code. It plays a customer, and prints what the page was last shown after each step.
const seen = [];
let page;

function show(messages, questions) {
  page = { messages: messages.map(({ role, content }) => [role, content]), questions };
}

function warn(text) {
  seen.push({ warning: text });
}

async function step(work) {
  await work;
  seen.push(page);
}

async function asStaff(action, body) {
  const headers = { Authorization: `Bearer ${reviewer}` };
  await fetch(`${site}/v1/conversations/${conversation}/${action}`, { method: "POST", headers, body });
}

await step(say("redirect the office"));
await step(Promise.all([run(), say("say Hello."), run()]));
await asStaff("take_over", "{}");
await asStaff("say", '{"text": "Rita here."}');
await say(" ");
await step(run());
await asStaff("hand_back", "{}");
await step(answer(page.questions[0], true));
console.log(JSON.stringify(seen));
process.exit();
