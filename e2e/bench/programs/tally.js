// The work that every Node handler does: noting that a job ran.
// A payload is ten digits, followed in latency rows by "@" and the time at which it was sent.
const seen = new Uint8Array(1 << 24);
const tally = { runs: 0, distinct: 0, latencies: [] };

exports.tally = tally;

exports.note = (payload) => {
  if (payload[10] === "@") tally.latencies.push(Number(process.hrtime.bigint() - BigInt(payload.slice(11))) / 1e6);
  const number = Number(payload.slice(0, 10));
  tally.runs += 1;
  tally.distinct += 1 - seen[number];
  seen[number] = 1;
};

exports.report = (more) => console.log(JSON.stringify({ ...tally, ...more }));

exports.payload = (number) => String(number).padStart(10, "0");
