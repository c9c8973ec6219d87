// The puppet of Node's client. See doc.go.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

import { connect, open, type Client, type Lease } from "anylock";

interface Call {
  id: string;
  wait: AbortController;
  lease?: Lease;
  order?: (verb: string) => void;
}

function kindOf(error: unknown): string {
  const { name } = error as Error;
  return { AbortError: "cancelled", RangeError: "work" }[name] ?? name.replace("Error", "").toLowerCase();
}

async function work(call: Call, lease: Lease, endsAtLoss: boolean): Promise<void> {
  call.lease = lease;
  let working = true;
  const order = await new Promise<string>((resolve) => {
    call.order = resolve;
    lease.signal.addEventListener("abort", () => {
      if (working) console.log(call.id, "lost");
      if (endsAtLoss) resolve("lost");
    });
    console.log(call.id, "granted", String(lease.token));
  });
  working = false;
  if (order === "detach") console.log(call.id, "handle", await lease.detach());
  if (order === "fail") throw new RangeError();
}

async function run(locks: Client, call: Call, verb: string, name: string, [a, b, permits]: number[]): Promise<boolean> {
  const under = (lease: Lease) => work(call, lease, true);
  if (verb === "lock" || verb === "resume") {
    const options = { ttlMs: a, waitMs: b < 0 ? undefined : b, signal: call.wait.signal, ...(permits ? { permits } : { shared: true }) };
    await using lease = await (verb === "lock" ? locks.lock(name, options) : locks.resume(name));
    await work(call, lease, false);
  } else if (verb === "do") {
    await locks.do(name, under, { ttlMs: a, minHoldMs: b, freeOnError: true });
  } else if (verb === "lead") {
    await locks.lead(name, under, { ttlMs: a });
  } else {
    return locks.once(name, new Date(a), under, { atLeastOnce: b === 1 });
  }
  return true;
}

async function start([how, address, token, ca]: string[]): Promise<Client> {
  try {
    return how === "open" ? await open(address) : connect(address, { token: token || undefined, ca: ca ? readFileSync(ca) : undefined });
  } catch (error) {
    console.log("error", kindOf(error), (error as Error).message);
    process.exit(1);
  }
}

const locks = await start(process.argv.slice(2));
const calls = new Map<string, Call>();
console.log("ready");
for await (const line of createInterface(process.stdin)) {
  const [id, verb, name, ...numbers] = line.split(" ");
  const known = calls.get(id);
  if (known === undefined) {
    const call = { id, wait: new AbortController() };
    calls.set(id, call);
    run(locks, call, verb, name, numbers.map(Number)).then(
      (ran) => console.log(id, ran ? "done" : "skipped"),
      (error: unknown) => console.log(id, "error", kindOf(error)),
    );
  } else if (verb === "valid") {
    console.log(id, "valid", String(!known.lease?.signal.aborted));
  } else if (verb === "cancel") {
    known.wait.abort();
  } else {
    known.order?.(verb);
  }
}
