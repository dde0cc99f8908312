/** HotSpot compiles and patches code, stops threads for the collector, and turns faults into exceptions. */
public class Tiers {
    interface Shape { int area(); }
    record Square(int side) implements Shape { public int area() { return side * side; } }
    record Strip(int length) implements Shape { public int area() { return length; } }

    static int ratio(Shape shape, int divisor) { return shape.area() / divisor; }

    static int overflow(int depth) { return overflow(depth + 1) + 1; }

    static volatile boolean stop;

    public static void main(String[] arguments) throws InterruptedException {
        Thread spinner = new Thread(() -> { while (!stop) Thread.onSpinWait(); });
        spinner.start();
        System.gc();
        stop = true;
        spinner.join();

        long total = 0;
        int faults = 0;
        for (int i = 1; i <= 300_000; i++) {
            Shape shape = i % 70_001 == 0 ? null : i < 200_000 ? new Square(i % 100) : new Strip(i);
            try {
                total += ratio(shape, i % 90_001);
            } catch (NullPointerException | ArithmeticException error) {
                faults++;
            }
        }
        try {
            overflow(0);
        } catch (StackOverflowError error) {
            faults++;
        }
        System.out.printf("%d %d%n", total, faults);
        System.exit(6);
    }
}
