import io.github.anylock.Anylock;
import io.github.anylock.AnylockException;
import io.github.anylock.Lease;
import io.github.anylock.LockOptions;
import java.io.IOException;
import java.io.InputStream;
import java.net.HttpURLConnection;
import java.net.URI;
import java.time.Duration;

/** Arguments: the server's socket, and the shop's URL. */
public class Seller {
    public static void main(String[] args) throws InterruptedException {
        try (Anylock locks = Anylock.connect(args[0])) {
            while (true) {
                try (Lease lease = locks.lock("stock", LockOptions.DEFAULTS.ttl(Duration.ofSeconds(2)))) {
                    String shop = args[1] + "?token=" + lease.token();
                    int left = ask("GET", shop);
                    if (left > 0) {
                        ask("POST", shop + "&left=" + (left - 1) + "&seller=Java");
                    }
                } catch (AnylockException.Lost | AnylockException.Unavailable | IOException e) {
                    System.err.println("Java: " + e.getMessage());
                }
            }
        }
    }

    static int ask(String method, String url) throws IOException {
        HttpURLConnection request = (HttpURLConnection) URI.create(url).toURL().openConnection();
        request.setRequestMethod(method);
        try (InputStream answer = request.getInputStream()) {
            return Integer.parseInt(new String(answer.readAllBytes()));
        }
    }
}
