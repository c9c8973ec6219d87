package io.github.anylock;

import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.TimeUnit;

/** Changes how a call locks. Each method returns a copy, so start from {@link #DEFAULTS}. */
public final class LockOptions {
    /** An exclusive lock with the URL's TTL, or 15 s, for which a call waits for ever. */
    public static final LockOptions DEFAULTS = new LockOptions(Map.of(), false);

    final Map<String, Object> fields;
    final boolean freesOnError;

    private LockOptions(Map<String, Object> fields, boolean freesOnError) {
        this.fields = fields;
        this.freesOnError = freesOnError;
    }

    /** Sets how long the lock outlives a holder that has died or been cut off. */
    public LockOptions ttl(Duration ttl) {
        return with("ttl_ms", millis(ttl));
    }

    /** Sets how long to wait for others before throwing Busy. */
    public LockOptions maxWait(Duration wait) {
        return with("wait_ms", millis(wait));
    }

    /** Asks for a read lock. */
    public LockOptions shared() {
        return with("shared", true);
    }

    /** Asks for one of so many permits. */
    public LockOptions permits(int permits) {
        return with("permits", permits);
    }

    /** Sets what a listing shows. The default is host:pid. */
    public LockOptions owner(String owner) {
        return with("owner", owner);
    }

    /** Keeps the name busy for this long after the grant, even past the unlock. */
    public LockOptions minHold(Duration hold) {
        return with("min_hold_ms", millis(hold));
    }

    /** Ends the lease this long after the grant. */
    public LockOptions maxHold(Duration hold) {
        return with("max_hold_ms", millis(hold));
    }

    /** Lifts the minimum hold if the work of run, lead or once throws. */
    public LockOptions freeOnError() {
        return new LockOptions(fields, true);
    }

    /** Makes once count a tick as done only when its work has returned, so that another host takes over from a failure. */
    public LockOptions atLeastOnce() {
        return with("at_least_once", true);
    }

    LockOptions with(String field, Object value) {
        Map<String, Object> changed = new HashMap<>(fields);
        changed.put(field, Objects.requireNonNull(value, field));
        return new LockOptions(Map.copyOf(changed), freesOnError);
    }

    /** Keeps a sum from overflowing. */
    private static long millis(Duration d) {
        return Math.min(TimeUnit.MILLISECONDS.convert(d), 1L << 53);
    }
}
