// Applies transitions with the real npm package: node npm_peer.mjs REDIS_URL JSON
import { createEventWatermarkStore } from "event-watermark-store";
import { createIoRedisExecutor, createRedisEventWatermarkProvider } from "event-watermark-store/redis";
import Redis from "ioredis";

const client = new Redis(process.argv[2]);
const provider = createRedisEventWatermarkProvider({ execute: createIoRedisExecutor(client) });
const store = createEventWatermarkStore({ provider });
const answers = [];
for (const input of JSON.parse(process.argv[3])) {
  const value = (await store.get(input.key))?.value;
  const status = await store.transition(input).then(
    (result) => result.status,
    (error) => (/conflict/i.test(error.name) ? "operation-conflict" : String(error)),
  );
  answers.push({ value, status });
}
console.log(JSON.stringify(answers));
client.disconnect();
