// RUN: qjit-opt %s -p bufferize,deallocate,differentiate | filecheck %s

func.func @gradient(%x: f64, %comm: i64, %left: i64, %right: i64) -> f64 {
  %one = arith.constant 1.0 : f64
  %y, %g = "gradient.vjp"(%x, %comm, %left, %right, %one) {callee = @f, wrt = array<i64: 0>, of = array<i64: 0>} : (f64, i64, i64, i64, f64) -> (f64, f64)
  func.return %g : f64
}

// Each message goes back, even one that this rank neither varies nor uses, but for integers.
// CHECK-LABEL: func.func private @f.reverse
// CHECK-NOT: "mpi.allreduce"
// CHECK: "mpi.sendrecv"
// CHECK-NEXT: "mpi.reduce_scatter"
// CHECK: "mpi.reduce"
// CHECK-NOT: "mpi.allreduce"
// CHECK: func.return
func.func private @f(%x: f64, %comm: i64, %left: i64, %right: i64) -> f64 {
  %constant = arith.constant 2.0 : f64
  %count = "mpi.allreduce"(%left, %comm) {dtype = "int64"} : (i64, i64) -> i64
  %a = "mpi.bcast"(%constant, %comm, %left) {dtype = "float64"} : (f64, i64, i64) -> f64
  %b = "mpi.allgather"(%x, %comm) {dtype = "float64"} : (f64, i64) -> tensor<4xf64>
  %y = "mpi.sendrecv"(%x, %comm, %left, %right) {dtype = "float64"} : (f64, i64, i64, i64) -> f64
  func.return %y : f64
}
