! Spreads heat from one edge of a plate.
module grid
  implicit none
contains
  subroutine relax(old, new, n)
    integer, intent(in) :: n
    real(8), intent(in) :: old(n, n)
    real(8), intent(inout) :: new(n, n)
    integer :: i, j
    do j = 2, n - 1
      do i = 2, n - 1
        new(i, j) = (old(i - 1, j) + old(i + 1, j) + old(i, j - 1) + old(i, j + 1)) / 4
      end do
    end do
  end subroutine
end module

program heat
  use grid
  implicit none
  integer, parameter :: n = 400
  real(8), allocatable :: even(:, :), odd(:, :)
  integer :: round
  allocate(even(n, n), source=20d0)
  even(1, :) = 100
  odd = even
  do round = 1, 1000
    call relax(even, odd, n)
    call relax(odd, even, n)
  end do
  print '(a, f6.2)', 'mean temperature', sum(even) / n**2
end program
