#!/usr/bin/env node
const work = async (job) => job.payload.toUpperCase();

require("node:readline").createInterface({ input: process.stdin }).on("line", async (line) => {
  const job = JSON.parse(line);
  const answer = await work(job).then(
    (result) => ({ ok: true, result }),
    (error) => ({ ok: false, error: String(error) }),
  );
  console.log(JSON.stringify({ id: job.id, ...answer }));
});
