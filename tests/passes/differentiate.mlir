// RUN: qjit-opt %s -p bufferize,deallocate,differentiate | filecheck %s

func.func @gradient(%x: tensor<1000xf64>, %data: tensor<1000xf64>, %n: index) -> tensor<1000xf64> {
  %one = arith.constant 1.0 : f64
  %y, %g = "gradient.vjp"(%x, %data, %n, %one) {callee = @updates, wrt = array<i64: 0>, of = array<i64: 0>} : (tensor<1000xf64>, tensor<1000xf64>, index, f64) -> (f64, tensor<1000xf64>)
  func.return %g : tensor<1000xf64>
}

// Each iteration tapes the element that it overwrites. The index and the datum are found again.
// CHECK-LABEL: func.func private @updates.forward
// CHECK-NOT: tape.copy
// CHECK: "tape.push"(%{{.*}}, %{{.*}}) {slot = 0 : i64} : (!tape.tape, f64) -> ()

// The data are inactive, so they get no adjoint.
// CHECK-LABEL: func.func private @updates.reverse
// CHECK: memref.alloc
// CHECK-NOT: memref.alloc
// CHECK: "tape.pop"(%{{.*}}) {slot = 0 : i64} : (!tape.tape) -> f64
// CHECK-NOT: memref.alloc
// CHECK: func.return
func.func private @updates(%x: tensor<1000xf64>, %data: tensor<1000xf64>, %n: index) -> f64 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %r = scf.for %i = %zero to %n step %one iter_args(%a = %x) -> (tensor<1000xf64>) {
    %old = tensor.extract %a[%i] : tensor<1000xf64>
    %datum = tensor.extract %data[%i] : tensor<1000xf64>
    %sine = math.sin %old : f64
    %new = arith.mulf %sine, %datum : f64
    %b = tensor.insert %new into %a[%i] : tensor<1000xf64>
    scf.yield %b : tensor<1000xf64>
  }
  %y = tensor.extract %r[%zero] : tensor<1000xf64>
  func.return %y : f64
}
