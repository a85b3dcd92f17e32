// The service of retiring.py, on Fastify. Usage: node retiring.mjs PORT

import { createRequire } from "node:module";

const app = createRequire(`${process.env.TOOLS}/fastify/`)("fastify")();
const actions = ["no_ad", "pod_1", "pod_2", "pod_3"].filter((it) => it !== process.env.RETIRED);
const posteriors = { type: "object", propertyNames: { enum: actions } };

app.addHook("preValidation", async ({ body }) => {
  console.log(`${body.policy_variant} ${Object.keys(body.posteriors ?? {}).length}`);
});
app.post("/v1/decide", { schema: { body: { type: "object", properties: { posteriors } } } },
  async () => ({ action: "no_ad" }));
await app.listen({ port: Number(process.argv[2]), host: "127.0.0.1" });
