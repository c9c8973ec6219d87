import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryOneTime;

/** Drives Curator's mutex from standard input. Arguments: HOST:PORT PATH. */
public class CuratorLock {
    public static void main(String[] args) throws Exception {
        try (var client = CuratorFrameworkFactory.newClient(args[0], new RetryOneTime(100))) {
            client.start();
            client.blockUntilConnected();
            var mutex = new InterProcessMutex(client, args[1]);
            var in = new BufferedReader(new InputStreamReader(System.in));

            System.out.println("ready");
            for (String request; (request = in.readLine()) != null; ) {
                if (request.equals("lock")) {
                    mutex.acquire();
                } else {
                    mutex.release();
                }
                System.out.println("ok");
            }
        }
    }
}
