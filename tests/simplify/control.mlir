// RUN: qjit-opt %s -p simplify | filecheck %s

// One slot is never read and one never changes, which lets the sine leave the loop.
// CHECK-LABEL: @slots
// CHECK: %[[SINE:.*]] = math.sin %x
// CHECK-NEXT: scf.for {{.*}} iter_args(%total = %x) -> (f64)
// CHECK-NEXT: arith.addf %total, %[[SINE]]
// CHECK-NEXT: scf.yield
func.func @slots(%x: f64, %n: index) -> f64 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %r:3 = scf.for %i = %zero to %n step %one
      iter_args(%dead = %x, %fixed = %x, %total = %x) -> (f64, f64, f64) {
    %twice = arith.addf %dead, %dead : f64
    %sine = math.sin %fixed : f64
    %next = arith.addf %total, %sine : f64
    scf.yield %twice, %fixed, %next : f64, f64, f64
  }
  func.return %r#2 : f64
}

// CHECK-LABEL: @known_branch
// CHECK-NEXT: math.cos
// CHECK-NEXT: func.return
func.func @known_branch(%x: f64) -> f64 {
  %no = arith.constant false
  %r = scf.if %no -> (f64) {
    scf.yield %x : f64
  } else {
    %y = math.cos %x : f64
    scf.yield %y : f64
  }
  func.return %r : f64
}

// A callback may raise, so it stays in a loop that may not run; a visible one is never dropped.
// CHECK-LABEL: @callbacks
// CHECK: scf.for
// CHECK-NEXT: "runtime.callback"(%x) {index = 0
// CHECK-NEXT: index = 1
// CHECK-NEXT: index = 1
func.func @callbacks(%x: f64, %n: index) -> f64 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %r = scf.for %i = %zero to %n step %one iter_args(%t = %x) -> (f64) {
    %y = "runtime.callback"(%x) {index = 0, what = "pure"} : (f64) -> f64
    %a = "runtime.callback"(%x) {index = 1, what = "print", observable = true} : (f64) -> f64
    %b = "runtime.callback"(%x) {index = 1, what = "print", observable = true} : (f64) -> f64
    %next = arith.addf %t, %y : f64
    scf.yield %next : f64
  }
  func.return %r : f64
}

// CHECK-LABEL: @counting_while
// CHECK-NOT: scf.while
// CHECK: scf.for {{.*}} -> (f64)
// CHECK-NEXT: math.sin
// CHECK-NEXT: scf.yield
func.func @counting_while(%x: f64, %start: i64, %n: i64) -> f64 {
  %one = arith.constant 1 : i64
  %first = arith.cmpi slt, %start, %n : i64
  %r:3 = scf.while (%c = %first, %j = %start, %z = %x) : (i1, i64, f64) -> (i1, i64, f64) {
    scf.condition(%c) %c, %j, %z : i1, i64, f64
  } do {
  ^bb0(%test: i1, %i: i64, %y: f64):
    %sine = math.sin %y : f64
    %next = arith.addi %i, %one : i64
    %again = arith.cmpi slt, %next, %n : i64
    scf.yield %again, %next, %sine : i1, i64, f64
  }
  func.return %r#2 : f64
}
