// RUN: qjit-opt %s -p simplify | filecheck %s

// Messages that are unused, equal or the same in each iteration all stay, and in their order.
// CHECK: "mpi.bcast"
// CHECK: "mpi.allreduce"
// CHECK: "mpi.allreduce"
// CHECK: scf.for
// CHECK-NEXT: "mpi.allgather"
// CHECK-NEXT: "mpi.barrier"
func.func @kept(%x: f64, %comm: i64, %root: i64, %n: index) -> f64 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %unused = "mpi.bcast"(%x, %comm, %root) {dtype = "float64"} : (f64, i64, i64) -> f64
  %a = "mpi.allreduce"(%x, %comm) {dtype = "float64"} : (f64, i64) -> f64
  %b = "mpi.allreduce"(%x, %comm) {dtype = "float64"} : (f64, i64) -> f64
  scf.for %i = %zero to %n step %one {
    %rows = "mpi.allgather"(%x, %comm) {dtype = "float64"} : (f64, i64) -> tensor<4xf64>
    "mpi.barrier"(%comm) : (i64) -> ()
  }
  %sum = arith.addf %a, %b : f64
  func.return %sum : f64
}
