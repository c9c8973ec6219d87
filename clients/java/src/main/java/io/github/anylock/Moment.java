package io.github.anylock;

import java.time.Duration;

/** Has both clocks, since the monotonic one stops while a machine sleeps. */
record Moment(long nanos, long wallMillis) {
    static Moment now() {
        return new Moment(System.nanoTime(), System.currentTimeMillis());
    }

    Duration elapsed() {
        return Duration.ofNanos(Math.max(System.nanoTime() - nanos, (System.currentTimeMillis() - wallMillis) * 1_000_000));
    }
}
