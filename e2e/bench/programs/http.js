// node http.js PORT: an application for the http handler.
const { note, report } = require("./tally");

require("node:http").createServer((request, response) => {
  let start = "";
  request.on("data", (chunk) => (start ||= chunk.toString("latin1", 0, 10))).on("end", () => {
    note(start);
    response.end();
  });
}).listen(Number(process.argv[2]), "127.0.0.1", () => console.error("ready"));

process.on("SIGTERM", () => {
  report();
  process.exit();
});
