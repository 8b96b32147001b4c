// The analyst's actions, kept in the browser's storage.
//
// Each action is an item of its own, under a key that sorts by time. No item is ever rewritten, so
// two tabs cannot erase each other's work. To undo an action is to remove its item.

const JOURNAL_PREFIX = `edgeship:${extras.digest}:`;
const journal = new Map();
const unstored = new Set(); // the keys of the actions that the storage has refused
const thisTab = nameThisTab();
let storageFault = null; // or "unavailable" or "full"

/** Returns this tab's name. It outlives a reload, so that Undo does too. */
function nameThisTab() {
  const name = Math.random().toString(36).slice(2, 8);
  try {
    return (sessionStorage.edgeshipTab ??= name);
  } catch {
    return name;
  }
}

function useStorage(use) {
  try {
    use(localStorage);
  } catch (error) {
    storageFault = error.name === "QuotaExceededError" ? "full" : "unavailable";
  }
}

const journalKeys = () => [...journal.keys()].sort();
const lastOwnKey = () => journalKeys().findLast((key) => key.endsWith(`:${thisTab}`));

/** Takes in what earlier visits and other tabs have done. */
function readJournal() {
  useStorage((storage) => {
    const stored = new Set(Object.keys(storage).filter((key) => key.startsWith(JOURNAL_PREFIX)));
    for (const key of journal.keys()) {
      if (!stored.has(key) && !unstored.has(key)) journal.delete(key);
    }
    for (const key of stored) {
      if (!journal.has(key)) journal.set(key, JSON.parse(storage.getItem(key)));
    }
  });
}

/** Tries the storage at the start, so that any warning comes before the analyst's work. */
function probeStorage() {
  useStorage((storage) => {
    storage.setItem("edgeship:probe", "-".repeat(200));
    storage.removeItem("edgeship:probe");
  });
}

/** Adds an action to the journal and the storage, and returns its key. */
function record(action) {
  // The key sorts after every other, even if the clock has been put back.
  const latest = Number(journalKeys().at(-1)?.split(":")[2] ?? 0);
  const key = `${JOURNAL_PREFIX}${Math.max(Date.now(), latest + 1)}:${thisTab}`;
  journal.set(key, action);
  unstored.add(key);
  storageFault = null;
  useStorage((storage) => {
    for (const each of unstored) {
      storage.setItem(each, JSON.stringify(journal.get(each)));
      unstored.delete(each);
    }
  });
  return key;
}

function forget(key) {
  journal.delete(key);
  unstored.delete(key);
  useStorage((storage) => storage.removeItem(key));
}
