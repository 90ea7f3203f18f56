//! Counts the primes below two million, slowly.

#[inline(never)]
fn is_prime(number: u64) -> bool {
    let mut divisors = (2..).take_while(|divisor| divisor * divisor <= number);
    divisors.all(|divisor| !number.is_multiple_of(divisor))
}

fn main() {
    println!("{} primes", (2..2_000_000).filter(|&number| is_prime(number)).count());
}
