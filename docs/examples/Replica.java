import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/**
 * One replica of a service with four tasks. Start it three times: each firing of each task runs in one.
 *
 * <p>It needs Java 11, ONECRON_ADDR, ONECRON_TOKEN, and {@code onecron ca > ca.pem}. Then: {@code java Replica.java}
 */
public final class Replica {
    private static final String SCHEDULE = "0 10 14 * * ?";
    private static final List<String> TASKS = List.of("disks", "queues", "certificates", "invoices");

    /** Your work goes here. It is interrupted when it must stop, and an exception is a failed run. */
    private static void work(String task, Instant scheduled, long fencingToken) throws Exception {
        System.out.println(scheduled + " " + task + " with token " + fencingToken);
    }

    private static final long STARTED = System.nanoTime();

    private final HttpClient http;
    private final String[] nodes = System.getenv("ONECRON_ADDR").split(",");
    private volatile boolean stopping;
    private int node;

    private Replica() throws IOException, GeneralSecurityException {
        http = HttpClient.newBuilder().sslContext(trusting("ca.pem")).connectTimeout(Duration.ofSeconds(2)).build();
    }

    public static void main(String[] arguments) throws Exception {
        Replica replica = new Replica();
        CountDownLatch ended = new CountDownLatch(1);
        // On SIGTERM the open claim is answered, and its run may end.
        Runtime.getRuntime().addShutdownHook(new Thread(new FutureTask<>(() -> {
            replica.stopping = true;
            ended.await();
            return null;
        })));
        try {
            replica.claimUntilStopped();
        } finally {
            ended.countDown();
        }
    }

    private void claimUntilStopped() throws InterruptedException {
        String jobs = TASKS.stream()
                .map(task -> "{\"name\": " + quote(task) + ", \"schedule\": " + quote(SCHEDULE) + "}")
                .collect(Collectors.joining(", ", "[", "]"));
        String claim = "{\"worker\": \"" + ProcessHandle.current().pid() + "\", \"wait\": \"5s\", \"jobs\": " + jobs;

        String cursor = null;
        while (!stopping) {
            String answer = post("programs/monitor/claim", claim + ", \"cursor\": " + quote(cursor) + "}", 8);
            if (answer == null) {
                continue;
            }
            cursor = field(answer, "cursor");
            // A claim takes one run at a time, unless it gives "max_running".
            if (field(answer, "run") != null) {
                execute(answer);
            }
        }
    }

    private void execute(String run) throws InterruptedException {
        String path = "runs/" + field(run, "run");
        FutureTask<Void> task = new FutureTask<>(() -> {
            work(field(run, "handler"), Instant.parse(field(run, "scheduled")), Long.parseLong(field(run, "token")));
            return null;
        });

        String result;
        try {
            if (!runWithHeartbeats(task, path, Long.parseLong(field(run, "heartbeat_ms")))) {
                result = "{\"outcome\": \"stopped\"}";
            } else {
                task.get();
                result = "{\"outcome\": \"succeeded\"}";
            }
        } catch (ExecutionException failure) {
            result = "{\"outcome\": \"failed\", \"error\": " + quote(failure.getCause().toString()) + "}";
        }
        while (post(path + "/finish", result, 8) == null) {
            System.err.println("the result of " + path + " will be sent again");
        }
    }

    /** Returns false if the task was never started. The first heartbeat comes before it, as we may have been frozen. */
    private boolean runWithHeartbeats(Runnable task, String path, long pauseMillis) throws InterruptedException {
        String beat;
        do {
            beat = post(path + "/heartbeat", "{}", 2);
        } while (beat == null);
        if (!"false".equals(field(beat, "stop"))) {
            return false;
        }

        Thread thread = new Thread(task);
        thread.start();
        try {
            keepAlive(thread, path, beat, pauseMillis);
        } finally {
            // If the token is refused, the work must not go on without its lock.
            thread.interrupt();
            thread.join();
        }
        return true;
    }

    private void keepAlive(Thread thread, String path, String firstBeat, long pauseMillis) throws InterruptedException {
        String beat = firstBeat;
        long safeUntil = 0;
        while (thread.isAlive()) {
            if (beat != null) {
                boolean goesOn = "false".equals(field(beat, "stop"));
                safeUntil = goesOn ? millis() + Long.parseLong(field(beat, "safe_for_ms")) : 0;
            }
            // The next heartbeat may take two seconds to fail.
            if (millis() + pauseMillis + 2_500 > safeUntil) {
                thread.interrupt();
            }
            thread.join(pauseMillis);
            beat = thread.isAlive() ? post(path + "/heartbeat", "{}", 2) : null;
        }
    }

    /** Returns the answer, which for a run that has ended is an error. After null, send it again: it goes to the next node. */
    private String post(String path, String body, int seconds) throws InterruptedException {
        String address = nodes[node].matches(".*:[0-9]+") ? nodes[node] : nodes[node] + ":7700";
        HttpRequest request = HttpRequest.newBuilder(URI.create("https://" + address + "/v1/" + path))
                .header("Authorization", "Bearer " + System.getenv("ONECRON_TOKEN"))
                .timeout(Duration.ofSeconds(seconds))
                .POST(HttpRequest.BodyPublishers.ofString(body))
                .build();
        try {
            // The request's own timeout ends with the answer's headers, and would wait for ever for its body.
            HttpResponse<String> response =
                    http.sendAsync(request, HttpResponse.BodyHandlers.ofString()).get(seconds, TimeUnit.SECONDS);
            if (response.statusCode() == 200 || response.statusCode() == 410) {
                return response.body();
            }
            if (response.statusCode() < 500) {
                throw new IllegalStateException("onecron refused " + path + ": " + response.body());
            }
            System.err.println(nodes[node] + ": " + response.body());
        } catch (ExecutionException | TimeoutException error) {
            System.err.println(nodes[node] + ": " + error);
        }
        node = (node + 1) % nodes.length;
        Thread.sleep(250);
        return null;
    }

    private static long millis() {
        return (System.nanoTime() - STARTED) / 1_000_000;
    }

    /** The first value of this name. With quote, it stands in for your JSON library. */
    private static String field(String json, String name) {
        Matcher found = Pattern.compile("\"" + name + "\":\"?([^\",}]*)").matcher(json);
        return found.find() ? found.group(1) : null;
    }

    private static String quote(String text) {
        return text == null ? "null" : '"' + text.replaceAll("[\\\\\"]", "\\\\$0").replaceAll("\\p{Cntrl}", " ") + '"';
    }

    private static SSLContext trusting(String file) throws IOException, GeneralSecurityException {
        KeyStore authorities = KeyStore.getInstance(KeyStore.getDefaultType());
        authorities.load(null, null);
        try (InputStream pem = new FileInputStream(file)) {
            for (Certificate authority : CertificateFactory.getInstance("X.509").generateCertificates(pem)) {
                authorities.setCertificateEntry("onecron-" + authorities.size(), authority);
            }
        }
        TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(authorities);
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(null, trust.getTrustManagers(), null);
        return context;
    }
}
