import io.github.anylock.Anylock;
import io.github.anylock.AnylockException;
import io.github.anylock.Lease;
import io.github.anylock.LockOptions;
import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.InputStreamReader;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.time.Instant;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/** The puppet of Java's client. See doc.go. Each call is a thread. */
public class Puppet extends Thread {
    private static Anylock locks;

    private final String[] words;
    private final BlockingQueue<String> orders = new LinkedBlockingQueue<>();
    private volatile Lease held;

    Puppet(String[] words) {
        this.words = words;
    }

    public static void main(String[] args) throws Exception {
        try {
            locks = args[0].equals("open")
                ? Anylock.open(args[1])
                : Anylock.connect(args[1], args[2].isEmpty() ? null : args[2], args[3].isEmpty() ? null : trusting(args[3]));
        } catch (AnylockException e) {
            System.out.println("error " + kindOf(e) + " " + e.getMessage());
            System.exit(1);
        }
        System.out.println("ready");
        Map<String, Puppet> calls = new HashMap<>();
        new BufferedReader(new InputStreamReader(System.in, "UTF-8")).lines().map(line -> line.split(" ")).forEach(words -> {
            Puppet call = calls.get(words[0]);
            if (call == null) {
                calls.computeIfAbsent(words[0], id -> new Puppet(words)).start();
            } else if (words[1].equals("valid")) {
                call.say("valid " + !call.held.validFor().isZero());
            } else if (words[1].equals("cancel")) {
                call.interrupt();
            } else {
                call.orders.add(words[1]);
            }
        });
    }

    static SSLContext trusting(String file) throws Exception {
        KeyStore roots = KeyStore.getInstance(KeyStore.getDefaultType());
        roots.load(null);
        roots.setCertificateEntry("ca", CertificateFactory.getInstance("X.509").generateCertificate(new FileInputStream(file)));
        TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(roots);
        SSLContext tls = SSLContext.getInstance("TLS");
        tls.init(null, trust.getTrustManagers(), null);
        return tls;
    }

    static String kindOf(Exception e) {
        if (e instanceof AnylockException) {
            return e instanceof AnylockException.Unavailable ? "unavailable" : e.getClass().getSimpleName().toLowerCase();
        }
        return e instanceof InterruptedException ? "cancelled" : e instanceof ArithmeticException ? "work" : e.toString();
    }

    void say(String text) {
        System.out.println(words[0] + " " + text);
    }

    long number(int i) {
        return Long.parseLong(words[3 + i]);
    }

    void work(Lease lease) throws InterruptedException {
        held = lease;
        say("granted " + lease.token());
        boolean interrupts = !words[1].equals("lock") && !words[1].equals("resume");
        if (!interrupts) {
            lease.onLost(loss -> say("lost"));
        }
        try {
            switch (orders.take()) {
                case "detach" -> say("handle " + lease.detach());
                case "fail" -> throw new ArithmeticException();
                default -> { }
            }
        } catch (InterruptedException e) {
            say("lost");
            throw e;
        }
    }

    boolean call() throws InterruptedException {
        String name = words[2];
        LockOptions options = LockOptions.DEFAULTS;
        switch (words[1]) {
            case "lock" -> {
                options = options.ttl(Duration.ofMillis(number(0)));
                options = number(1) < 0 ? options : options.maxWait(Duration.ofMillis(number(1)));
                try (Lease lease = locks.lock(name, number(2) == 0 ? options.shared() : options.permits((int) number(2)))) {
                    work(lease);
                }
            }
            case "resume" -> {
                try (Lease lease = locks.resume(name, options)) {
                    work(lease);
                }
            }
            case "do" -> {
                options = options.ttl(Duration.ofMillis(number(0))).minHold(Duration.ofMillis(number(1)));
                locks.run(name, options.freeOnError(), this::work);
            }
            case "lead" -> locks.lead(name, options.ttl(Duration.ofMillis(number(0))), this::work);
            default -> {
                options = number(1) == 1 ? options.atLeastOnce() : options;
                return locks.once(name, Instant.ofEpochMilli(number(0)), options, this::work);
            }
        }
        return true;
    }

    @Override
    public void run() {
        try {
            say(call() ? "done" : "skipped");
        } catch (Exception e) {
            say("error " + kindOf(e));
        }
    }
}
