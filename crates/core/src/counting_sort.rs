//! Sorts items by a small number, without comparing them.

/// Copies `items` into `sorted`, which must be as long, in the order of their groups. Every group is below
/// `group_count`. The items of one group keep their order.
pub fn counting_sort<T: Clone>(items: &[T], sorted: &mut [T], group_count: usize, group_of: impl Fn(&T) -> usize) {
    let mut places = vec![0; group_count];
    for item in items {
        places[group_of(item)] += 1;
    }
    // Each count becomes the sum of those before it, which is where its items start.
    let mut total = 0;
    for place in &mut places {
        let count = *place;
        *place = total;
        total += count;
    }
    for item in items {
        let place = &mut places[group_of(item)];
        sorted[*place] = item.clone();
        *place += 1;
    }
}
