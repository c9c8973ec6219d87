// Arguments: the server's socket, and the shop's URL.
/* global console, fetch */
import { argv } from "node:process";

import { connect } from "anylock";

const [socket, shop] = argv.slice(2);
const locks = connect(socket);

async function sellOne({ token, signal }) {
  const left = Number(await (await fetch(`${shop}?token=${token}`, { signal })).text());
  if (left > 0) await (await fetch(`${shop}?token=${token}&left=${left - 1}&seller=Node`, { method: "POST", signal })).text();
}

for (;;) {
  await locks.do("stock", sellOne, { ttlMs: 2000 }).catch((error) => console.error("Node:", error.message));
}
