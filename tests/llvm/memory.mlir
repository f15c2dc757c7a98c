// RUN: qjit-opt %s -p llvm | filecheck %s

// Only a small buffer that gets no other owner goes on the stack. A result is made in place.
// CHECK-LABEL: define internal ptr @user.main(
// CHECK-NEXT: entry:
// CHECK-NEXT: alloca [32 x i8]
// CHECK: %[[LARGE:.*]] = call ptr @qjit_alloc(ptr %ctx, i64 8000000)
// CHECK-NEXT: %[[RETURNED:.*]] = load ptr, ptr %results
// CHECK-NEXT: call ptr @qjit_alloc(ptr %ctx, i64 32)
// CHECK: call void @qjit_free(ptr %ctx, ptr %[[LARGE]])
// CHECK: ret ptr %[[RETURNED]]
func.func @main(%x: f64, %i: index) -> memref<4xf64> {
  %small = memref.alloc() : memref<4xf64>
  %large = memref.alloc() : memref<1000000xf64>
  %returned = memref.alloc() : memref<4xf64>
  %taped = memref.alloc() : memref<4xf64>
  memref.store %x, %small[%i] : memref<4xf64>
  memref.store %x, %large[%i] : memref<1000000xf64>
  memref.dealloc %small : memref<4xf64>
  memref.dealloc %large : memref<1000000xf64>
  %tape = "tape.new"() : () -> !tape.tape
  func.call @share(%tape, %taped) : (!tape.tape, memref<4xf64>) -> ()
  memref.dealloc %taped : memref<4xf64>
  "tape.free"(%tape) : (!tape.tape) -> ()
  func.return %returned : memref<4xf64>
}

func.func private @share(%tape: !tape.tape, %a: memref<4xf64>) {
  "tape.share"(%tape, %a) : (!tape.tape, memref<4xf64>) -> ()
  func.return
}
