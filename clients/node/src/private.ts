import { spawn } from "node:child_process";
import { rm } from "node:fs/promises";
import type { Socket } from "node:net";
import { dirname } from "node:path";
import { createInterface } from "node:readline";

import { errorOf, InvalidError, UnavailableError, type Failure } from "./errors.js";

/** A server that lasts as long as this process, and is started again if it dies. */
export class PrivateServer {
  readonly #url: string;
  #socket?: Promise<string>;
  #stop?: () => void;

  constructor(url: string) {
    this.#url = url;
  }

  /** Returns the path of the server's socket. */
  socket(): Promise<string> {
    return (this.#socket ??= this.#start());
  }

  #start(): Promise<string> {
    // The server stops when its stdin closes. The URL stays out of ps.
    const child = spawn("anylock", ["serve", "--private"], {
      env: { ...process.env, ANYLOCK_URL: this.#url },
      stdio: ["pipe", "pipe", "inherit"],
      detached: true,
    });
    this.#stop = () => child.stdin.destroy();
    return new Promise((resolve, reject) => {
      let socket: string | undefined;
      child.on("error", (cause: NodeJS.ErrnoException) => {
        const install = "install it with: go install github.com/anylock/anylock/cmd/anylock@latest";
        reject(
          cause.code === "ENOENT"
            ? new InvalidError(`the anylock command is not on PATH; ${install}`)
            : new UnavailableError(`anylock serve did not start: ${cause.message}`, { cause }),
        );
      });
      child.on("close", () => {
        // Another server would be another store, and grant what is still held.
        const lostStore = /^\s*memory:/i.test(this.#url);
        if (!lostStore) this.#socket = undefined;
        reject(new UnavailableError("anylock serve has ended before it listened; see its stderr"));
        if (socket !== undefined) rm(dirname(socket), { recursive: true, force: true }).catch(() => undefined);
      });
      createInterface(child.stdout).once("line", (line) => {
        const answer = (line.startsWith("{") ? JSON.parse(line) : { message: line }) as Failure & { socket?: string };
        socket = answer.socket;
        if (socket === undefined) return reject(errorOf(answer));
        // From here on it does not keep the program alive.
        for (const handle of [child, child.stdin as Socket, child.stdout as Socket]) handle.unref();
        resolve(socket);
      });
    });
  }

  /** Unless its client is closed too, the next request starts another. */
  stop(): void {
    this.#stop?.();
  }
}
