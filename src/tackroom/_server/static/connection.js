// Hears from the server that something has changed, and notices when the server is gone.
//
// A browser allows six connections to a server, so one tab listens and tells the others. A tab that comes into sight
// takes that over, since the browser may put a hidden one to sleep.

const SILENCE = 10_000; // The server speaks every three seconds.
const RETRY = 1000;
const tabs = new BroadcastChannel("tackroom");

// `hear` gets the topics that have changed, or null when the connection is lost.
export function connect(hear) {
  let source, timer, turn;
  const tell = (topics) => (tabs.postMessage(topics), hear(topics));
  const after = (delay, then) => (clearTimeout(timer), (timer = setTimeout(then, delay)));
  const stop = () => (source?.close(), clearTimeout(timer));

  function lose() {
    stop();
    tell(null);
    after(RETRY, listen);
  }

  function listen() {
    stop();
    source = new EventSource("/changes");
    source.onmessage = ({ data }) => (after(SILENCE, lose), tell(JSON.parse(data)));
    source.onerror = lose;
    after(SILENCE, lose);
  }

  function resign() {
    stop();
    turn?.abort();
  }

  function volunteer(steal) {
    resign();
    const { signal } = (turn = new AbortController());
    const lead = () => signal.aborted || new Promise((end) => (listen(), signal.addEventListener("abort", end)));
    navigator.locks.request("listening", steal ? { steal } : { signal }, lead).catch(() => signal.aborted || volunteer(false));
  }

  tabs.onmessage = ({ data }) => hear(data);
  document.addEventListener("visibilitychange", () => document.hidden || volunteer(true));
  addEventListener("offline", () => hear(null));
  addEventListener("beforeunload", () => source && (source.onerror = () => after(RETRY, listen)));
  addEventListener("pagehide", resign);
  addEventListener("pageshow", ({ persisted }) => persisted && volunteer(true));
  volunteer(!document.hidden);
}
