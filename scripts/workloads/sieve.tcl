# Lists, dictionaries and arithmetic.
proc gaps {limit} {
    set composite [lrepeat $limit 0]
    set last 2
    for {set number 2} {$number < $limit} {incr number} {
        if {[lindex $composite $number]} continue
        dict incr counts [expr {$number - $last}]
        set last $number
        for {set multiple [expr {$number * 2}]} {$multiple < $limit} {incr multiple $number} {
            lset composite $multiple 1
        }
    }
    return $counts
}
puts [gaps 2000000]
