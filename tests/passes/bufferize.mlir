// RUN: qjit-opt %s -p bufferize | filecheck %s

// CHECK-LABEL: @argument_is_copied_once
// CHECK: %[[COPY:.*]] = memref.alloc
// CHECK-NEXT: "memref.copy"(%x, %[[COPY]])
// CHECK-NEXT: memref.store %v, %[[COPY]][%i]
// CHECK-NEXT: memref.store %v, %[[COPY]][%j]
// CHECK-NEXT: func.return %[[COPY]]
func.func @argument_is_copied_once(%x: tensor<4xf64>, %v: f64, %i: index, %j: index) -> tensor<4xf64> {
  %a = tensor.insert %v into %x[%i] : tensor<4xf64>
  %b = tensor.insert %v into %a[%j] : tensor<4xf64>
  func.return %b : tensor<4xf64>
}

// CHECK-LABEL: @live_value_is_copied
// CHECK: "memref.copy"(%[[OLD:.*]], %[[NEW:.*]]) :
// CHECK-NEXT: memref.store %w, %[[NEW]][%i]
// CHECK-NEXT: func.return %[[OLD]], %[[NEW]]
func.func @live_value_is_copied(%v: f64, %w: f64, %i: index) -> (tensor<2xf64>, tensor<2xf64>) {
  %a = "tensor.from_elements"(%v, %v) : (f64, f64) -> tensor<2xf64>
  %b = tensor.insert %w into %a[%i] : tensor<2xf64>
  func.return %a, %b : tensor<2xf64>, tensor<2xf64>
}

// CHECK-LABEL: @swap_in_a_loop
// CHECK: "memref.copy"
// CHECK-NEXT: scf.for
// CHECK-NEXT: memref.load
// CHECK-NEXT: memref.load
// CHECK-NEXT: memref.store
// CHECK-NEXT: memref.store
// CHECK-NEXT: }
func.func @swap_in_a_loop(%x: tensor<4xf64>, %j: index, %n: index, %step: index) -> tensor<4xf64> {
  %r = scf.for %i = %j to %n step %step iter_args(%a = %x) -> (tensor<4xf64>) {
    %p = tensor.extract %a[%j] : tensor<4xf64>
    %b = tensor.insert %p into %a[%i] : tensor<4xf64>
    %q = tensor.extract %a[%i] : tensor<4xf64>
    %c = tensor.insert %q into %b[%j] : tensor<4xf64>
    scf.yield %c : tensor<4xf64>
  }
  func.return %r : tensor<4xf64>
}

// CHECK-LABEL: @other_branch_is_no_later_use
// CHECK-NOT: memref.copy
// CHECK: func.return
func.func @other_branch_is_no_later_use(%c: i1, %v: f64, %i: index) -> tensor<2xf64> {
  %a = "tensor.from_elements"(%v, %v) : (f64, f64) -> tensor<2xf64>
  %r = scf.if %c -> (tensor<2xf64>) {
    %b = tensor.insert %v into %a[%i] : tensor<2xf64>
    scf.yield %b : tensor<2xf64>
  } else {
    scf.yield %a : tensor<2xf64>
  }
  func.return %r : tensor<2xf64>
}

// CHECK-LABEL: @next_iteration_is_a_later_use
// CHECK: scf.for
// CHECK: memref.copy
func.func @next_iteration_is_a_later_use(%v: f64, %j: index, %n: index) -> f64 {
  %a = "tensor.from_elements"(%v, %v) : (f64, f64) -> tensor<2xf64>
  %r = scf.for %i = %j to %n step %n iter_args(%s = %v) -> (f64) {
    %b = tensor.insert %s into %a[%i] : tensor<2xf64>
    %t = tensor.extract %b[%j] : tensor<2xf64>
    scf.yield %t : f64
  }
  func.return %r : f64
}

// CHECK-LABEL: @set(
// CHECK-SAME: updates = array<i64: 0>
// CHECK-NEXT: memref.store %v, %x[%i]
// CHECK-NEXT: func.return{{$}}
func.func private @set(%x: tensor<4xf64>, %v: f64, %i: index) -> tensor<4xf64> {
  %a = tensor.insert %v into %x[%i] : tensor<4xf64>
  func.return %a : tensor<4xf64>
}

// CHECK-LABEL: @the_caller_copies_what_it_still_needs
// CHECK: "memref.copy"(%x, %[[COPY:.*]]) :
// CHECK-NEXT: func.call @set(%[[COPY]], %v, %i)
// CHECK-NEXT: func.call @set(%[[COPY]], %v, %j)
// CHECK-NEXT: func.return %[[COPY]]
func.func @the_caller_copies_what_it_still_needs(%x: tensor<4xf64>, %v: f64, %i: index, %j: index) -> tensor<4xf64> {
  %a = func.call @set(%x, %v, %i) : (tensor<4xf64>, f64, index) -> tensor<4xf64>
  %b = func.call @set(%a, %v, %j) : (tensor<4xf64>, f64, index) -> tensor<4xf64>
  func.return %b : tensor<4xf64>
}
