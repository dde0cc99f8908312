import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.stream.Collectors;

/** Collections, streams and strings, through HotSpot's interpreter and both of its compilers. */
public class Orders {
    record Order(String item, int shop, long cents) {}

    public static void main(String[] arguments) {
        Random random = new Random(1);
        long total = 0;
        for (int round = 0; round < 4; round++) {
            List<Order> orders = new ArrayList<>();
            for (int i = 0; i < 100_000; i++) {
                orders.add(new Order("item-" + random.nextInt(5000), random.nextInt(97), random.nextInt(10_000)));
            }
            orders.sort(Comparator.comparing(Order::item).thenComparingInt(Order::shop));
            Map<String, Long> sums = orders.stream()
                .filter(order -> order.shop() % 3 != 0)
                .collect(Collectors.groupingBy(Order::item, TreeMap::new, Collectors.summingLong(Order::cents)));
            total += sums.toString().hashCode() + orders.get(round).cents();
        }
        System.out.println(total);
    }
}
