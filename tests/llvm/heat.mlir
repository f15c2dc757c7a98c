// RUN: qjit-opt %s -p llvm | filecheck %s

// Code that runs once is left unoptimised, however hot its callees are.
// CHECK: @user.main({{.*}} optnone
func.func @main(%x: f64, %n: index) -> f64 {
  %y = func.call @long(%x, %n) : (f64, index) -> f64
  func.return %y : f64
}

// A loop of unknown length is hot, and looks for Ctrl-C.
// CHECK: @user.long({{.*}} hot
// CHECK: @user.brief({{.*}} alwaysinline
// CHECK: load volatile i32, ptr @qjit_attention
// CHECK: call void @qjit_poll
func.func private @long(%x: f64, %n: index) -> f64 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %r = scf.for %i = %zero to %n step %one iter_args(%t = %x) -> (f64) {
    %next = func.call @brief(%t) : (f64) -> f64
    scf.yield %next : f64
  }
  func.return %r : f64
}

// CHECK: @user.brief({{.*}} hot
// CHECK-NOT: qjit_poll
// CHECK: ret double
func.func private @brief(%x: f64) -> f64 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %ten = arith.constant 10 : index
  %r = scf.for %i = %zero to %ten step %one iter_args(%t = %x) -> (f64) {
    %next = arith.mulf %t, %x : f64
    scf.yield %next : f64
  }
  func.return %r : f64
}
