// Data that is loaded, and kept fresh. Every view of the console gets its data here.
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";

/** After this long without the data that is wanted, a view says that it is behind. */
const SLOW_MS = 2000;
const RETRY_MS = 1000;
/** A load that took longer than this is followed by a rest of the same length, to spare the server. */
const COSTLY_MS = 500;

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * `key` names what is loaded. Data is only ever returned under the key that it was loaded for, and a change of key
 * aborts the request under way. `revision` names the state of the source. When that changes, the data is loaded again
 * once the request under way has ended, so steady changes cannot keep it from arriving.
 *
 * After a failure that may pass, the last data is kept and the load is tried again. Any other failure drops the data.
 *
 * @template T
 * @param {string} key
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {{revision?: string, everyMs?: number}} [options]
 * @returns {Resource<T>}
 */
export function useResource(key, load, { revision = "", everyMs } = {}) {
  const [held, setHeld] = useState(/** @type {Resource<T> & {key?: string}} */ ({}));
  const latest = useRef({ load, revision });
  latest.current = { load, revision };
  const wake = useRef(() => {});

  useLayoutEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    /** @param {Resource<T>} change */
    function update(change) {
      if (!signal.aborted) setHeld((old) => ({ ...(old.key === key && old), ...change, key }));
    }
    async function keepFresh() {
      let restUntil = 0;
      while (!signal.aborted) {
        const slow = setTimeout(() => update({ isSlow: true }), SLOW_MS);
        if (restUntil > performance.now()) await sleep(restUntil - performance.now());
        if (signal.aborted) return;
        const loaded = latest.current;
        const began = performance.now();
        let pause = everyMs;
        try {
          update({ data: await loaded.load(signal), error: undefined, isSlow: false });
        } catch (thrown) {
          const error = /** @type {Failure} */ (thrown);
          update(error.isTransient ? { error, isSlow: false } : { error, isSlow: false, data: undefined });
          if (error.isTransient) pause = RETRY_MS;
        }
        clearTimeout(slow);
        const took = performance.now() - began;
        restUntil = took > COSTLY_MS && everyMs === undefined ? performance.now() + took : 0;
        if (signal.aborted || latest.current.revision !== loaded.revision) continue;
        await new Promise((resolve) => {
          wake.current = () => resolve(undefined);
          if (pause !== undefined) setTimeout(resolve, pause);
        });
      }
    }
    setHeld({});
    keepFresh();
    return () => {
      controller.abort();
      wake.current();
    };
  }, [key, everyMs]);
  useLayoutEffect(() => wake.current(), [revision]);
  return held.key === key ? held : {};
}
