// Node's own HTTP servers and client. Usage: node peer.mjs ROLE PORT

import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";

const [role, port] = process.argv.slice(2);

const roles = {
  /** Takes 20 connections, and never answers /hold. */
  limited() {
    const server = http.createServer((request, response) => {
      if (request.url !== "/hold") request.resume().on("end", () => response.end("ok"));
    });
    server.maxConnections = 20;
    server.listen(port, "127.0.0.1");
  },

  /** Writes each piece in a frame of its own, for as long as they are taken. */
  events() {
    const answers = { "/events": [10, Infinity], "/flood": [16384, Infinity], "/download": [16384, 8000] };
    let written = 0;
    const lenient = { maxSessionMemory: 4000, streamResetBurst: 1e9 };
    const server = http2.createServer(lenient).on("stream", (stream, headers) => {
      let [size, left] = answers[headers[":path"]] ?? [0, 0];
      const piece = Buffer.alloc(size);
      const next = (error) => {
        if (error || stream.destroyed) return;
        if (left-- <= 0) return stream.end(headers[":path"] === "/written" ? `${written}` : "ok");
        written++;
        stream.write(piece, next);
      };
      stream.on("error", () => {});
      if (!stream.destroyed) stream.respond();
      next();
    });
    server.listen(port, "127.0.0.1");
  },

  /** Pauses 12 streams of events, and makes other calls until those streams take no more. */
  async pausing() {
    const session = http2.connect(`http://127.0.0.1:${port}`);
    for (let n = 0; n < 12; n++) session.request({ ":path": "/events" }).pause();
    let before, written;
    do {
      await sleep(500);
      before = written;
      written = String(await once(session.request({ ":path": "/written" }), "data"));
    } while (written !== before);
    console.log(written);
    process.exit();
  },
};

await roles[role]();
