// node peers.js SYSTEM[,SYSTEM] fill|trickle|work SETTINGS: the peers, and the producers for procx beside them.
const { setTimeout: sleep } = require("node:timers/promises");
const { note, payload, report, tally } = require("./tally");

const [names, action, json] = process.argv.slice(2);
const { count, key, port, url, concurrency, batching, targets } = JSON.parse(json);
const connection = { host: "127.0.0.1", port };
const redis = () => new (require("ioredis"))(connection);
const postgres = () => new (require("pg").Pool)({ connectionString: url });

// Each system gives `add`, and a peer also `addMany` and `work`, which ends when all are acknowledged.
const systems = {
  async "procx-redis"() {
    const client = redis();
    return { add: (text) => client.rpush(key, text) };
  },

  async "procx-postgres"() {
    const pool = postgres();
    const insert = "INSERT INTO procx_jobs (queue, payload) VALUES ($1, $2)";
    return { add: (text) => pool.query(insert, [key, Buffer.from(text)]) };
  },

  async bullmq() {
    const { Queue, Worker } = require("bullmq");
    const queue = new Queue(key, { connection, defaultJobOptions: { removeOnComplete: true } });
    return {
      add: (text) => queue.add("job", text),
      addMany: (texts) => queue.addBulk(texts.map((data) => ({ name: "job", data }))),
      work: () => new Promise((resolve) => {
        let completed = 0;
        new Worker(key, async (job) => note(job.data), { connection, concurrency })
          .on("ready", () => console.error("ready"))
          .on("completed", () => ++completed === count && resolve());
      }),
      left: () => queue.getJobCountByTypes("waiting", "active", "delayed", "failed"),
    };
  },

  async "graphile-worker"() {
    const { Logger, makeWorkerUtils, run } = require("graphile-worker");
    const options = { connectionString: url, logger: new Logger(() => () => {}) };
    const [utils, pool] = [await makeWorkerUtils(options), postgres()];
    await utils.migrate();
    const batches = { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
    return {
      add: (text) => utils.addJob("job", { text }),
      addMany: (texts) => utils.addJobs(texts.map((text) => ({ identifier: "job", payload: { text } }))),
      async work() {
        const done = new AbortController();
        const job = async ({ text }) => {
          note(text);
          if (tally.runs === count) done.abort();
        };
        const preset = { worker: { concurrentJobs: concurrency, maxPoolSize: concurrency + 1, ...(batching && batches) } };
        const runner = await run({ ...options, preset, taskList: { job } });
        console.error("ready");
        if (!done.signal.aborted) await require("node:events").once(done.signal, "abort");
        await runner.stop();
      },
      left: async () => (await pool.query("SELECT count(*)::int AS n FROM graphile_worker.jobs")).rows[0].n,
    };
  },

  // Moves one item at a time, with retask's commands.
  async "fanout-loop"() {
    const client = redis();
    return {
      async work() {
        while (tally.runs < count) {
          const item = await client.brpoplpush(key, `${key}-busy`, 10);
          await client.multi([...targets.map((target) => ["lpush", target, item]), ["lrem", `${key}-busy`, 1, item]]).exec();
          note(item);
        }
      },
      left: () => client.llen(key),
    };
  },
};

const actions = {
  async fill({ addMany }) {
    for (let first = 0; first < count; first += 1000) {
      await addMany(Array.from({ length: Math.min(1000, count - first) }, (_, index) => payload(first + index)));
    }
  },

  async trickle(...targets) {
    for (let number = 0; number < count; number++) {
      for (const { add } of targets) {
        await sleep(5 + Math.random() * 10);
        await add(`${payload(number)}@${process.hrtime.bigint()}`);
      }
    }
  },

  async work({ work, left }) {
    const start = performance.now();
    await work();
    const seconds = (performance.now() - start) / 1000;
    // The last acknowledgements may still be on their way.
    for (let tries = 0; tries < 100 && (await left()) > 0; tries++) await sleep(50);
    report({ seconds, left: await left() });
  },
};

Promise.all(names.split(",").map((name) => systems[name]()))
  .then((opened) => actions[action](...opened))
  .then(() => process.stdout.write("", () => process.exit()));
