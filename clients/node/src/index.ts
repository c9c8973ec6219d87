/**
 * One distributed lock, on any store that the anylock command knows.
 *
 *     await using locks = await open("redis://cache");
 *     await locks.do("orders:42", (lease) => charge(order, lease.token, lease.signal));
 */
export { Client, connect, open } from "./client.js";
export type { ConnectOptions, LockOptions, OnceOptions, Work } from "./client.js";
export { AnylockError, BusyError, ClosedError, DeniedError, InvalidError, LostError, UnavailableError } from "./errors.js";
export { Lease } from "./lease.js";
