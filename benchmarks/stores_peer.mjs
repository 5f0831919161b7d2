// The steps of stores.rs on event-watermark-store: node stores_peer.mjs URL CALLERS
import { createEventWatermarkStore } from "event-watermark-store";
import { createMemoryEventWatermarkProvider } from "event-watermark-store/memory";
import { createIoRedisExecutor, createRedisEventWatermarkProvider } from "event-watermark-store/redis";
import Redis from "ioredis";

const [url, callers] = [process.argv[2], Number(process.argv[3])];
const client = url === "memory:" ? undefined : new Redis(url);
const provider = client
  ? createRedisEventWatermarkProvider({ execute: createIoRedisExecutor(client) })
  : createMemoryEventWatermarkProvider();
const store = createEventWatermarkStore({ provider });
const keys = Array.from({ length: 10_000 }, (_, key) => `device-${key}`);

async function rate(step) {
  const began = performance.now();
  const caller = async (_, first) => {
    let done = 0;
    for (; done % 64 !== 0 || performance.now() - began < 1000; done++) {
      const nth = first + done * callers;
      await step(nth, keys[nth % keys.length]);
    }
    return done;
  };
  const counts = await Promise.all(Array.from({ length: callers }, caller));
  return (counts.reduce((a, b) => a + b) * 1000) / (performance.now() - began);
}

const upsert = (key, eventTime, level, operationId) =>
  store.transition({ key, kind: "upsert", eventTime, value: { level, online: true }, operationId });
// The compiler gets a second to warm up.
await rate((nth, key) => upsert(key, nth - 2 ** 40, nth));
for (const [name, step] of [
  ["latest: transition", (nth, key) => upsert(key, nth, nth)],
  ["latest: with an operation id", (nth, key) => upsert(key, 2 ** 40 + nth, nth, `op-${nth}`)],
  ["latest: get", (_, key) => store.get(key)],
]) {
  console.log(`${name}\t${await rate(step)}`);
}
client?.disconnect();
