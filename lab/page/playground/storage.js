// Keeps each draft in the browser, so that a reload loses nothing. IndexedDB can hold a file, where localStorage cannot.

const STORE = "drafts";

/** @type {Promise<IDBDatabase> | undefined} */
let database;

/** @returns {Promise<IDBDatabase>} */
const open = () =>
  new Promise((resolve, reject) => {
    const request = indexedDB.open("retide", 1);
    request.onupgradeneeded = () => request.result.createObjectStore(STORE);
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

/** @param {IDBTransactionMode} mode @param {(store: IDBObjectStore) => IDBRequest} act @returns {Promise<any>} */
async function transact(mode, act) {
  const transaction = (await (database ??= open())).transaction(STORE, mode);
  const request = act(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

/** @param {string} name */
export const restore = (name) => transact("readonly", (store) => store.get(name));

/** @param {string} name @param {unknown} value Undefined deletes what was kept. */
export const keep = (name, value) =>
  transact("readwrite", (store) => (value === undefined ? store.delete(name) : store.put(value, name)));
