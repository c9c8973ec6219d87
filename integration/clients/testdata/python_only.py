"""What only Python's client has: fork, and decorators. Its argument is a store's URL."""

import asyncio
import os
import sys
import time
import unittest

import anylock
import anylock.aio

url = sys.argv.pop()


class PythonOnly(unittest.TestCase):
    def test_child_locks_and_leaves_its_parents_lease_alone(self):
        with anylock.open(url) as locks, locks.lock("parent", ttl=2) as lease:
            if (child := os.fork()) == 0:
                code = 1
                try:
                    self.assertEqual(lease.valid_for, 0)
                    self.assertRaises(anylock.Lost, lease.unlock)
                    self.assertRaises(anylock.Busy, locks.try_lock, "parent")
                    with locks.lock("child", ttl=2):
                        time.sleep(3)  # so it has been renewed here
                    locks.close()
                    code = 0
                finally:
                    os._exit(code)
            self.assertEqual(os.waitpid(child, 0)[1], 0)
            self.assertRaises(anylock.Busy, locks.try_lock, "parent")
            locks.try_lock("child").unlock()

    def test_decorator(self):
        with anylock.open(url) as locks:

            @locks.locked("decorated")
            def double(n):
                self.assertRaises(anylock.Busy, locks.try_lock, "decorated")
                return 2 * n

            self.assertEqual([double(1), double(2)], [2, 4])
            self.assertRaises(TypeError, locks.locked("decorated"), asyncio.sleep)
            self.assertRaises(TypeError, locks.locked("decorated"), lambda: (yield))
            self.assertRaises(TypeError, locks.do, "decorated", lambda _: (n for n in ()))
            self.assertRaises(TypeError, locks.lock, "decorated", timeout=1)

    def test_async_decorator(self):
        async def main():
            async with anylock.aio.open(url) as locks:
                inside = []

                @locks.locked("decorated")
                async def alone(n):
                    inside.append(n)
                    await asyncio.sleep(0.01)
                    self.assertEqual(inside, [n])
                    return inside.pop()

                return await asyncio.gather(*map(alone, range(50)))

        self.assertEqual(asyncio.run(main()), list(range(50)))


unittest.main()
