// RUN: qjit-opt %s -p simplify | filecheck %s

// Integers wrap, and an unsigned op reads the same bits differently.
// CHECK-LABEL: @constants
// CHECK-DAG: %[[SUM:.*]] = arith.constant -56 : i8
// CHECK-DAG: %[[HALF:.*]] = arith.constant 100 : i8
// CHECK: func.return %[[SUM]], %[[HALF]]
func.func @constants() -> (i8, i8) {
  %hundred = arith.constant 100 : i8
  %two = arith.constant 2 : i8
  %sum = arith.addi %hundred, %hundred : i8
  %half = arith.divui %sum, %two : i8
  func.return %sum, %half : i8, i8
}

// x * 0.0 is NaN for an infinite x, so only the product with 1 goes.
// CHECK-LABEL: @identities
// CHECK-NEXT: %[[ZERO:.*]] = arith.constant 0.0
// CHECK-NEXT: %[[PRODUCT:.*]] = arith.mulf %x, %[[ZERO]]
// CHECK-NEXT: func.return %[[PRODUCT]]
func.func @identities(%x: f64) -> f64 {
  %one = arith.constant 1.0 : f64
  %zero = arith.constant 0.0 : f64
  %same = arith.mulf %one, %x : f64
  %product = arith.mulf %same, %zero : f64
  func.return %product : f64
}

// CHECK-LABEL: @merged
// CHECK-NEXT: %[[SINE:.*]] = math.sin
// CHECK-NEXT: arith.addf %[[SINE]], %[[SINE]]
func.func @merged(%x: f64) -> f64 {
  %a = math.sin %x : f64
  %b = math.sin %x : f64
  %unused = math.cos %x : f64
  %sum = arith.addf %a, %b : f64
  func.return %sum : f64
}

// CHECK-LABEL: @square
// CHECK-NEXT: %[[SQUARE:.*]] = arith.mulf %x, %x
// CHECK-NEXT: func.return %[[SQUARE]]
func.func @square(%x: f64) -> f64 {
  %two = arith.constant 2.0 : f64
  %y = math.powf %x, %two : f64
  func.return %y : f64
}

// CHECK-LABEL: @stop_is_kept
// CHECK-NEXT: gradient.stop
func.func @stop_is_kept(%x: f64) -> f64 {
  %y = "gradient.stop"(%x) : (f64) -> f64
  func.return %y : f64
}

// The index is below 8, so of the two clamps only the one to 6 can matter.
// CHECK-LABEL: @clamps
// CHECK: scf.for %i
// CHECK-NEXT: %[[AT:.*]] = arith.minsi %i, %six
// CHECK-NEXT: tensor.extract %v[%[[AT]]]
func.func @clamps(%v: tensor<7xf64>, %x: f64) -> f64 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %six = arith.constant 6 : index
  %eight = arith.constant 8 : index
  %total = scf.for %i = %zero to %eight step %one iter_args(%t = %x) -> (f64) {
    %low = arith.maxsi %i, %zero : index
    %at = arith.minsi %low, %six : index
    %element = tensor.extract %v[%at] : tensor<7xf64>
    %next = arith.addf %t, %element : f64
    scf.yield %next : f64
  }
  func.return %total : f64
}
