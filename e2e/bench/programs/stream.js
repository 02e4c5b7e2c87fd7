// A stream handler that answers all the jobs of one read with one write.
const { note, report } = require("./tally");

let rest = "";
process.stdin.setEncoding("utf8").on("end", report).on("data", (chunk) => {
  const lines = chunk.split("\n");
  lines[0] = rest + lines[0];
  rest = lines.pop();
  let answers = "";
  for (const line of lines) {
    const job = JSON.parse(line);
    note(job.payload);
    answers += JSON.stringify({ id: job.id, ok: true }) + "\n";
  }
  if (answers) process.stdout.write(answers);
});
console.error("ready");
