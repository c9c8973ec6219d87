import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.redisson.Redisson;
import org.redisson.client.RedisException;
import org.redisson.config.Config;

/** Drives Redisson's RLock from standard input. Arguments: HOST:PORT KEY. */
public class RedissonLock {
    public static void main(String[] args) throws Exception {
        var config = new Config();
        config.useSingleServer().setAddress("redis://" + args[0]);
        var lock = Redisson.create(config).getLock(args[1]);
        var in = new BufferedReader(new InputStreamReader(System.in));

        System.out.println("ready");
        for (String request; (request = in.readLine()) != null; ) {
            try {
                if (request.equals("lock")) {
                    lock.lock();
                } else {
                    lock.unlock();
                }
                System.out.println("ok");
            } catch (RedisException e) {
                // Behind a holder of anylock's, lock() throws this in place of waiting.
                System.out.println(e.getMessage().contains("WRONGTYPE") ? "refused" : e);
            }
        }
    }
}
